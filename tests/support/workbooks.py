"""Writing Excel workbooks."""

import xlsxwriter


def write_workbook(path, rows_by_sheet, edit_sheet=lambda sheet: None):
    """Write each sheet's rows of values, and call `edit_sheet` on the last sheet."""
    with xlsxwriter.Workbook(path, {"default_date_format": "d-mmm"}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
        edit_sheet(sheet)
    return path
