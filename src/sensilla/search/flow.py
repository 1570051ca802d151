"""From a question to a model, by whichever way the options ask for."""

from dataclasses import replace

from sensilla.budget import Deadline
from sensilla.errors import SensillaError
from sensilla.networks.blueprints import listed
from sensilla.report import Report
from sensilla.runtime.cost import UNLIMITED, Cost
from sensilla.runtime.predictor import Predictor
from sensilla.search import folds
from sensilla.search.contest import Contest, Runner, in_turn, sketched, too_tight
from sensilla.search.lineup import Lineup
from sensilla.training.plan import Site
from sensilla.workflow import fit, recipes
from sensilla.workflow.question import Question

SCORING_SHARE = 0.05  # of a budget


def answer(question: Question, deadline: Deadline, site: Site, run: Runner = in_turn) -> tuple[Predictor, Report]:
    """`run` carries out the trials of a search."""
    options = question.options
    if options.trials and not options.search:
        raise SensillaError("--trials is for --search.")
    if options.folds and options.valid:
        raise SensillaError("--folds and --valid both choose what to validate on. Give one of them.")
    limit = Cost.allowed(options)
    if options.search or len(listed(options.network)) > 1:
        predictor, report = _contested(question, deadline, site, run)
    else:
        recipes.check_use(options, question.networks())
        if limit != UNLIMITED and not (cost := sketched(question, question.prepared())).within(limit):
            raise too_tight(cost)
        predictor, report = (folds.cross_validated if options.folds else fit.fit)(question, deadline, site)
    if len(predictor.graph.content) > limit.size:  # a refitted model may have more members
        raise too_tight(Cost.of(predictor.graph))
    return predictor, report


def _contested(question: Question, deadline: Deadline, site: Site, run: Runner) -> tuple[Predictor, Report]:
    """Only the winner meets the test side."""
    contest, options = Contest.of(question), question.options
    trials = deadline.share(0.7 if options.refit or not question.is_plain else 1 - SCORING_SHARE, reserve=1)
    if options.search:
        from sensilla.search.study import Study

        lineup: Lineup = Study(contest, site.journal, trials)
    else:
        lineup, run = Lineup(contest, site.journal, trials), in_turn
    run(lineup, site)
    entry, learned = lineup.winner()
    question = question.changed(**entry)
    learned = replace(learned, summary=learned.summary | {"leaderboard": lineup.summary()})
    return fit.conclude(question, contest.prepared(question), learned, deadline, site)
