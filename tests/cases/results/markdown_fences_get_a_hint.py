# [[run]]
# is.status = "error"
# has.hint = "without Markdown fences"
exec("```python\nprint(1)\n```")
