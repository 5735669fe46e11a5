// toolcell run examples/audit_timeouts.ts --workspace examples/fleet
import { read_file, search_files } from "host_tools";

const DISABLED = /^\s*timeout:\s*["']?(0|-1)["']?\s*(?:#.*)?$/m;

const { files } = await search_files({ pattern: "*.yaml", target: "files", path: "services" });
await Promise.all(files!.map((path: string) => read_file({ path }))).then((configs) =>
  configs.forEach(({ content }, index) => {
    const setting = DISABLED.exec(content);
    if (setting) console.log(files![index], Number(setting[1]));
  }),
);
