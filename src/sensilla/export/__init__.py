"""From torch to other runtimes."""
