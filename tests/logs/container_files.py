"""Writers of ZIP archives and minimal workbooks."""

import zipfile

_NAMESPACE = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_NAMESPACE}/spreadsheetml/2006/main"'
_RELATIONSHIPS = f"{_NAMESPACE}/officeDocument/2006/relationships"


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_workbook(path, sheets):
    """Write rows by sheet name. A cell is text, a number, or a 1-tuple of a serial date."""

    def format_cell(reference, value):
        if isinstance(value, str):
            return f'<c r="{reference}" t="inlineStr"><is><t>{value}</t></is></c>'
        style, number = (1, value[0]) if isinstance(value, tuple) else (0, value)
        return f'<c r="{reference}" s="{style}"><v>{number}</v></c>'

    def format_relationships(targets):
        items = (
            f'<Relationship Id="r{index}" Type="{_RELATIONSHIPS}/{kind}" Target="{target}"/>'
            for index, (kind, target) in enumerate(targets)
        )
        namespace = f"{_NAMESPACE}/package/2006/relationships"
        return f'<Relationships xmlns="{namespace}">{"".join(items)}</Relationships>'

    names = "".join(
        f'<sheet name="{name}" sheetId="{index + 1}" r:id="r{index}"/>'
        for index, name in enumerate(sheets)
    )
    members = {
        "_rels/.rels": format_relationships([("officeDocument", "xl/workbook.xml")]),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_RELATIONSHIPS}"><sheets>{names}</sheets>'
        "</workbook>",
        "xl/_rels/workbook.xml.rels": format_relationships(
            ("worksheet", f"worksheets/sheet{index}.xml") for index in range(len(sheets))
        ),
        "xl/styles.xml": f'<styleSheet {_MAIN}><cellXfs><xf numFmtId="0"/><xf numFmtId="22"/>'
        "</cellXfs></styleSheet>",
    }
    for index, rows in enumerate(sheets.values()):
        cells = "".join(
            f'<row r="{number}">'
            + "".join(format_cell(f"{chr(65 + i)}{number}", value) for i, value in enumerate(row))
            + "</row>"
            for number, row in enumerate(rows, 1)
        )
        members[f"xl/worksheets/sheet{index}.xml"] = (
            f"<worksheet {_MAIN}><sheetData>{cells}</sheetData></worksheet>"
        )
    return write_zip(path, members, zipfile.ZIP_STORED)
