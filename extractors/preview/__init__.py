"""What a run would give, without consuming anything."""
