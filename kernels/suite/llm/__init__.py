"""The operations of a language model, measured in the user's own llama.cpp build, for ``kernelfleet predict``."""
