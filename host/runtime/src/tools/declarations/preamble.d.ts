export class ToolError extends Error {
  tool: string;
  kind: string;
  details: Record<string, unknown>;
}
export function call(name: string, args?: object): Promise<any>;
export function search(query?: string, limit?: number): { name: string; signature: string; description: string }[];
export function describe(name: string): string;
