# files."../home/.config/toolcell/skills/easy-sums/SKILL.md" = "---\ndescription: Sums\n---\n"
# files."../home/.config/toolcell/skills/easy-sums/scripts/base.py" = "def half(n):\n    return 1 / n\n"
# files."../home/.config/toolcell/skills/easy-sums/scripts/more.py" = "from .base import half\n"
# [[run]]
# is.status = "error"
# is.output = "0.5\nno\n"
# has.error = "return 1 / n"
from host_skills.easy_sums.more import half

print(half(2))
try:
    import host_skills.nothing  # noqa: F401
except ImportError:
    print("no")
half(0)
