"""From a document, which is not trusted, to a graph that is safe to run."""
