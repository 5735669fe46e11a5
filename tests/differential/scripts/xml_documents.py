import xml.etree.ElementTree as ET
import xml.sax.saxutils
from xml.dom import minidom

root = ET.fromstring(
    '<s xmlns:x="urn:x"><case n="1"><x:fail>a &amp; é</x:fail></case><case n="2"/></s>'
)
print([case.get("n") for case in root.findall("case[{urn:x}fail]")])
ET.indent(root)
print(ET.tostring(root, encoding="unicode"))
print(
    minidom.parseString("<a><b>t</b></a>").toprettyxml(indent=" "), xml.sax.saxutils.escape("<&>")
)
