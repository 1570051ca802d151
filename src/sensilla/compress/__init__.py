"""Making a model smaller and quicker, and scoring what that costs."""
