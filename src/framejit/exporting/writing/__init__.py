"""From a function and its example arguments to the document and the data that a file holds."""
