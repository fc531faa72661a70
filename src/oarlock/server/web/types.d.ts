// The API's types, which `make lint` generates from the OpenAPI document.
type Schemas = import("#api").components["schemas"];

/** The server sends every field, also one that is at its default. */
type Whole<T> = unknown extends T
  ? T
  : T extends (infer Item)[]
    ? Whole<Item>[]
    : T extends object
      ? { [Key in keyof T]-?: Whole<T[Key]> }
      : T;

type Api<Name extends keyof Schemas> = Whole<Schemas[Name]>;
type LogEvent = Api<"ChildEvent">["event"];
type Block = Api<"Message">["content"][number];
/** Fields as a person writes them, without those at their defaults. */
// biome-ignore lint/suspicious/noExplicitAny: the server checks them.
type Draft = Record<string, any>;
type Content = Node | string | number | false | null | undefined | Content[];

interface Route {
  /** The parts of the path that its pattern leaves open. */
  args: string[];
  query: URLSearchParams;
  /** Aborted when the person goes elsewhere. */
  signal: AbortSignal;
}

interface Window {
  trustedTypes?: {
    createPolicy(name: string, rules: { createHTML(html: string): string }): { createHTML(html: string): string };
  };
}
