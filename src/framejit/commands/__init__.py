"""The commands of `python -m framejit`. Each is imported only when it is run."""
