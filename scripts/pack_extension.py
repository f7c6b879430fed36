"""Packs the VS Code extension as a .vsix, so that building torchdbg needs no Node.

Usage: pack_extension.py OUTPUT. The same files always give the same bytes.
"""

import json
import sys
import zipfile
from pathlib import Path, PurePath
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
EXTENSION = ROOT / "vscode-templates" / "extension"
CONTENT_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "application/javascript",
    ".json": "application/json",
    ".md": "text/markdown",
    ".txt": "text/plain",
    ".vsixmanifest": "text/xml",
}
ASSETS = {
    "Microsoft.VisualStudio.Code.Manifest": "extension/package.json",
    "Microsoft.VisualStudio.Services.Content.Details": "extension/README.md",
    "Microsoft.VisualStudio.Services.Content.License": "extension/LICENSE.txt",
}


def manifest(package: dict[str, Any]) -> ElementTree.Element:
    add = ElementTree.SubElement
    schema = "http://schemas.microsoft.com/developer/vsx-schema/2011"
    root = ElementTree.Element("PackageManifest", Version="2.0.0", xmlns=schema)
    metadata = add(root, "Metadata")
    add(
        metadata,
        "Identity",
        Language="en-US",
        Id=package["name"],
        Version=package["version"],
        Publisher=package["publisher"],
    )
    add(metadata, "DisplayName").text = package["displayName"]
    add(metadata, "Description", {"xml:space": "preserve"}).text = package["description"]
    add(metadata, "Categories").text = ",".join(package["categories"])
    properties = add(metadata, "Properties")
    for name, value in (
        ("Engine", package["engines"]["vscode"]),
        ("ExtensionKind", ",".join(package["extensionKind"])),
        ("ExecutesCode", "true"),
    ):
        add(properties, "Property", Id=f"Microsoft.VisualStudio.Code.{name}", Value=value)
    add(metadata, "License").text = "extension/LICENSE.txt"
    add(add(root, "Installation"), "InstallationTarget", Id="Microsoft.VisualStudio.Code")
    add(root, "Dependencies")
    assets = add(root, "Assets")
    for kind, path in ASSETS.items():
        add(assets, "Asset", Type=kind, Path=path, Addressable="true")
    return root


def content_types(names: list[str]) -> ElementTree.Element:
    schema = "http://schemas.openxmlformats.org/package/2006/content-types"
    root = ElementTree.Element("Types", xmlns=schema)
    for suffix in sorted({PurePath(name).suffix for name in names}):
        ElementTree.SubElement(root, "Default", Extension=suffix, ContentType=CONTENT_TYPES[suffix])
    return root


def xml(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def pack(output: Path) -> None:
    # Other files are an editor's leftovers, or settings for the linter.
    files = {
        f"extension/{path.relative_to(EXTENSION)}": path.read_bytes()
        for path in EXTENSION.rglob("[!.]*")
        if path.suffix in CONTENT_TYPES and path.name != "tsconfig.json"
    }
    files["extension/LICENSE.txt"] = (ROOT / "LICENSE").read_bytes()
    files["extension.vsixmanifest"] = xml(manifest(json.loads(files["extension/package.json"])))
    files["[Content_Types].xml"] = xml(content_types(list(files)))
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            # Stored, since compressed bytes vary with the zlib.
            archive.writestr(entry, data, zipfile.ZIP_STORED)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    pack(Path(sys.argv[1]))
