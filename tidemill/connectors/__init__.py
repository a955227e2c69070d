"""Where records come from and go to, and their formats."""
