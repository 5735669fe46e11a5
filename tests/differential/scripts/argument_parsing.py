import argparse
import sys

parser = argparse.ArgumentParser(prog="audit", description="Checks things.")
parser.add_argument("--limit", type=int, default=5, help="at most this many")
parser.add_argument("names", nargs="*")
print(sys.argv[1:], parser.parse_args())
print(parser.format_help())
parser.parse_args(["--limit", "many"])
