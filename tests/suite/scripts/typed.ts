import { read_file, ToolError } from "host_tools";
import { double, type Count } from "./lib/sums.js";
import settings from "./settings.json";

interface Shape {
  sides: Count;
}
enum Colour {
  Red,
  Green,
}
class Box<T> {
  constructor(private readonly content: T) {}
  open(): T {
    return this.content;
  }
}

const square = { sides: double(2) } satisfies Shape;
console.log(square.sides, Colour[Colour.Green], new Box<string>(settings.word).open());
console.log(await read_file({ path: "absent" }).catch((error: unknown) => error instanceof ToolError && error.kind));

async function load(path: string): Promise<string> {
  return (await read_file({ path })).content;
}
await load("nothing.txt");
