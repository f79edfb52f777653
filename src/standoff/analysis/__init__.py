"""Tables, figures and the report, made from result tables alone."""
