"""Write the Plan of Action and Milestones (POA&M), or update the owner's own CSV or workbook.

Begin with `plan_of_action` for the rows, and `poam_file` for the file. `poam_table` works out which
cells change. `poam_csv` writes them into a CSV file, and `workbook`, `worksheet` and `cell_text`
into an XLSX file.
"""
