"""Sending an export to a dataset repository on the Hugging Face Hub."""
