"""View models: a report's content as text and tables, shared by the renderers."""
