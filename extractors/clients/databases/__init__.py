"""What the database sources share."""
