"""A reference COBWEB as in the papers: a concept is a list of records, and utilities are recomputed."""

import math
from collections import Counter
from dataclasses import dataclass, field

TIE_TOLERANCE = 1e-11


@dataclass
class Concept:
    records: list
    children: list = field(default_factory=list)

    def get_shape(self):
        return len(self.records), [child.get_shape() for child in self.children]


def compute_standard_deviation(values):
    mean = sum(values) / len(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / len(values))


def compute_expected_correct_guesses(records, acuity):
    total = 0
    for name in {name for record in records for name in record}:
        values = [record[name] for record in records if name in record]
        if isinstance(values[0], float):
            total += (len(values) / len(records)) ** 2 / (
                2 * math.sqrt(math.pi) * max(compute_standard_deviation(values), acuity)
            )
        else:
            total += sum((count / len(records)) ** 2 for count in Counter(values).values())
    return total


def compute_category_utility(clusters, acuity):
    all_records = [record for cluster in clusters for record in cluster]
    baseline = compute_expected_correct_guesses(all_records, acuity)
    return sum(
        len(c) / len(all_records) * (compute_expected_correct_guesses(c, acuity) - baseline) for c in clusters
    ) / len(clusters)


def select_best_option(options):
    max_utility = max(options.values())
    return next(option for option, utility in options.items() if utility >= max_utility - TIE_TOLERANCE)


class ReferenceCobweb:
    def __init__(self, acuity):
        self.acuity = acuity
        self.root_parent = Concept([])
        self.operator_counts = Counter()

    def learn_record(self, record):
        parent = self.root_parent
        node = parent.children[0] if parent.children else None
        while node:
            if not node.children:
                if compute_category_utility([node.records, [record]], self.acuity) <= TIE_TOLERANCE:
                    node.records.append(record)
                    return
                parent = self.merge_children(parent, [node])
                parent.records.append(record)
                break
            operator, hosts = self.choose_operator(node.children, record)
            self.operator_counts[operator] += 1
            if operator == "split":
                node.children = [child for child in node.children if child is not hosts[0]] + hosts[
                    0
                ].children
                continue
            node.records.append(record)
            parent = node
            node = (
                {"insert": hosts[0], "create": None}[operator]
                if operator != "merge"
                else self.merge_children(node, hosts)
            )
        parent.children.append(Concept([record]))

    def merge_children(self, parent, members):
        group = Concept([record for member in members for record in member.records], members)
        parent.children = [c for c in parent.children if not any(c is member for member in members)] + [group]
        return group

    def choose_operator(self, children, record):
        clusters = [child.records for child in children]
        insert_utilities = self.compute_insert_utilities(clusters, record)
        best = select_best_option(insert_utilities)
        second = select_best_option({i: utility for i, utility in insert_utilities.items() if i != best})
        options = {
            "insert": insert_utilities[best],
            "create": compute_category_utility([*clusters, [record]], self.acuity),
        }
        if len(children) > 2:
            other_clusters = [cluster for i, cluster in enumerate(clusters) if i not in (best, second)]
            merged = [*clusters[best], *clusters[second], record]
            options["merge"] = compute_category_utility([*other_clusters, merged], self.acuity)
        if children[best].children:
            parts = (
                clusters[:best] + clusters[best + 1 :] + [part.records for part in children[best].children]
            )
            options["split"] = max(self.compute_insert_utilities(parts, record).values())
        return select_best_option(options), [children[best], children[second]]

    def compute_insert_utilities(self, clusters, record):
        return {
            i: compute_category_utility([*clusters[:i], [*cluster, record], *clusters[i + 1 :]], self.acuity)
            for i, cluster in enumerate(clusters)
        }
