# files = { "a.txt" = "one\ntwo\n", "b.txt" = "b\n", "c.txt" = "c\n" }
# [[run]]
# flags = "--write -- absent"
# is.output = "False\n"
# after = { "a.txt" = "one\ntwo\n", "b.txt" = "b\n", "c.txt" = "c\n", new = false }
# [[run]]
# flags = "--write -- two"
# is.output = "True\n"
# after = { "a.txt" = "one\n2\n", "b.txt" = false, "c.txt" = false, "moved/c.txt" = "c\n", "new/n.txt" = "n\n" }
import sys

from hermes_tools import patch

text = f"""*** Begin Patch
*** Add File: new/n.txt
+n
*** Delete File: b.txt
*** Move File: c.txt -> moved/c.txt
*** Update File: a.txt
@@
 one
-{sys.argv[1]}
+2
*** End Patch"""
print(patch(mode="patch", patch=text)["success"])
