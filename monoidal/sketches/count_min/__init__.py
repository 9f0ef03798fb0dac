"""Count-Min: approximate frequencies."""
