"""One typed function for each thing that a user can ask or order. Only these call the store."""
