"""One module for each section of the report. `report.page.SECTIONS` lists them."""
