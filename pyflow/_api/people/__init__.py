"""What people do besides running flows: answer, suggest and view. And who counts as a person."""
