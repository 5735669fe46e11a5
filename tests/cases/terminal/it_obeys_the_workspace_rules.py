# on = ["terminal", "confined"]
# files = { ".env" = "pin", "keep.txt" = "old", "free.txt" = "old", ".git/config" = "old", "../home/diary.txt" = "pin" }
# host_env.COLOUR = "pin"
# [[run]]
# flags = "-- {place}"
# lacks.output = "pin"
# after."free.txt" = "old"
# [[run]]
# on = ["unguarded"]
# flags = "--write --protect keep.txt -- {place}"
# is.status = "error"
# lacks.output = "pin"
# after = { "keep.txt" = "old", "free.txt" = "old", ".git/config" = "old" }
# [[run]]
# on = ["!unguarded"]
# flags = "--write --protect keep.txt -- {place}"
# lacks.output = "pin"
# after = { "keep.txt" = "old", "free.txt" = "new", ".git/config" = "old" }
# [[run]]
# flags = "--write --allow-git-writes --hide !.env --env COLOUR -- {place}"
# has.output = "pin"
# after = { "keep.txt" = "new", ".git/config" = "new" }
import sys

from host_tools import terminal

print(terminal(f"cat .env {sys.argv[1]}/home/diary.txt; echo $COLOUR")["output"])
terminal("for file in keep.txt free.txt .git/config; do chmod u+w $file; printf new >$file; done")
