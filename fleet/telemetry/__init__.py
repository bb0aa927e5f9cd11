"""Internal. Spans, metrics and logs. They watch runs and never change them."""
