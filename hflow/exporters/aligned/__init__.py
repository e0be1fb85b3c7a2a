"""Episodes as rows at one rate, which is what the training formats hold."""
