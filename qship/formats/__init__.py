"""Reading exported files, whoever wrote them."""
