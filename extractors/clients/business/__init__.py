"""What the business sources share: typed records, windows of time, and Google's credentials."""
