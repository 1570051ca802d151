import { $, element } from "./page.js";

const { paths } = await (await fetch("openapi.json")).json();
const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? element("code", {}, part) : part));
for (const [path, methods] of Object.entries(paths)) {
  for (const [method, { description = "", parameters = [], requestBody }] of Object.entries(methods)) {
    const query = parameters.filter((own) => own.in === "query").map((own) => `\`${own.name}\``).join(", ");
    $("routes").append(element("section", {},
      element("h2", {}, `${method.toUpperCase()} ${path}`),
      ...[...description.split("\n\n"), ...(query ? [`In the query: ${query}.`] : [])].map((text) => element("p", {}, ...withCode(text))),
      ...Object.values(requestBody?.content ?? {}).map(({ example }) => element("pre", {}, typeof example === "string" ? example : JSON.stringify(example))),
    ));
  }
}
