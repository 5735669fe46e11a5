// The panel beside a chat: the plan, the tree of children, and tokens and cost by stage.

import { badge, counted, link, make, section } from "./dom.js";

const STAGE_NAMES = { answer: "Answer", child: "Children", ask_model: "ask_model", summary: "Summaries", vision: "Images", review: "Review" };

const tree = (items) => items.length > 0 && make("ul", "tree", items);

function planTree(plan, parent) {
  const stepItem = (step) => {
    const facts = [step.after && `after ${step.after.join(", ")}`, step.expect && `expects ${step.expect}`, step.reason];
    return make("li", "",
      make("div", "", make("span", "faint", step.id), " ", step.content),
      make("div", "faint", badge(step.status), facts.filter(Boolean).map((fact) => ` · ${fact}`)),
      planTree(plan, step.id));
  };
  return tree(plan.filter((step) => step.parent === parent).map(stepItem));
}

// A child's task hangs below the call that started it, and that below its parent's task.
function childTasks(nodes) {
  return nodes.flatMap((node) => node.children.flatMap((child) => (child.kind === "task" ? [child] : childTasks([child]))));
}

function childTree(nodes, openState) {
  const childItem = (task) => {
    const { input_tokens, output_tokens } = task.totals.usage;
    return make("li", "",
      link("conversation", task.conversation_id, task.text.trim().split("\n")[0]),
      make("div", "faint", badge(task.ending ?? openState), ` · ${counted(input_tokens + output_tokens, "token")}`),
      childTree([task], openState));
  };
  return tree(childTasks(nodes).map(childItem));
}

// A model without a price has no cost, and a sum that leaves it out is only a lower bound.
function cost({ cost: whole, priced_cost }) {
  if (whole !== null) return whole.toFixed(4);
  return priced_cost > 0 ? `≥ ${priced_cost.toFixed(4)}` : "–";
}

function usageTable({ stages, total }) {
  const row = (name, totals) => {
    const counts = [totals.requests, totals.usage.input_tokens, totals.usage.output_tokens].map((count) => count.toLocaleString("en"));
    return make("tr", "", make("th", "", name), [...counts, cost(totals)].map((cell) => make("td", "", cell)));
  };
  const notes = [
    total.usage.cache_read_tokens > 0 && `${counted(total.usage.cache_read_tokens, "input token")} came from the cache.`,
    total.usage.is_estimate && "Some tokens were counted here, since the provider reported none.",
    total.cost === null && "A model has no cost until [prices] in the config names it.",
  ];
  return make("div", "",
    make("table", "usage",
      make("thead", "faint", make("tr", "", ["Stage", "Requests", "In", "Out", "Cost"].map((name) => make("th", "", name)))),
      make("tbody", "", Object.entries(stages).map(([stage, totals]) => row(STAGE_NAMES[stage] ?? stage, totals))),
      make("tfoot", "", row("Total", total))),
    notes.filter(Boolean).map((note) => make("p", "faint", note)));
}

export function overview({ plan, state, children }, trace) {
  const reviews = children.filter((child) => child.kind === "review");
  return [
    section("Plan", planTree(plan, undefined)),
    section("Children", childTree(trace.tree, state === "running" ? "running" : "stopped")),
    section("Reviews", tree(reviews.map((review) => make("li", "", link("conversation", review.id, new Date(review.updated_at).toLocaleString()))))),
    section("Tokens and cost", trace.total.requests > 0 && usageTable(trace)),
  ];
}
