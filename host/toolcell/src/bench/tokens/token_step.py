from token_driver import serve

serve()
