"""Adapters that put the tools of an agent framework's agent behind one `execute_code`.

The modules are `pydantic_ai`, `openai_agents`, `langchain` and `smolagents`. Each needs the extra
of its framework, as in `pip install 'toolcell[pydantic-ai]'`.
"""
