"""What the SQL and MongoDB sources share."""
