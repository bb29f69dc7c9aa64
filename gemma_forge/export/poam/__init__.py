"""Write the Plan of Action and Milestones, also into the owner's own CSV file or workbook.

Begin with `plan_of_action` for the rows, and `poam_file` for the file.
"""
