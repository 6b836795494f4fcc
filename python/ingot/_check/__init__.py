"""`ingot check`, from the point where src/cli/check.cpp has compiled the model."""
