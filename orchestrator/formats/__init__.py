"""Read and write other tools' files and our own, and turn values into text and back."""
