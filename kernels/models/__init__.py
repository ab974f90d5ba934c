"""Language models: read a GGUF file's header, and work out what llama.cpp computes and holds to run it."""
