"""JSON and JSON Lines. Values are cut out of the text as written, so that no digit is lost on the way to typing."""
