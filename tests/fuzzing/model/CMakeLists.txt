# The readers of models and of the files that a model runs on.
