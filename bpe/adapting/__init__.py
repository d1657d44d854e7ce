"""Rewrite a language model's Hugging Face checkpoint for another tokenizer, without PyTorch.

checkpoint      finds and checks the files of a checkpoint
safetensors     reads and writes files of weights, a block at a time
architectures   tells which tensors have a row for each token
rows            tells where each new row comes from, and computes it
configs         updates the size and the token ids in the configs
adaptation      puts these together, and gives the new checkpoint's files
"""
