"""What a run needs: settings, redaction, state, delivery and stopping."""
