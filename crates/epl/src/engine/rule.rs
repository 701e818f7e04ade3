//! The ways that a statement with state can run, behind one face for its [`scope`](super::scope).

use garoa_event::Row;
use serde::{Deserialize, Serialize};

use super::World;
use super::effects::Effects;
use super::router::Port;
use super::statement::{Statement, StatementState};
use super::summary::{Sliding, SlidingState, Tumbling, TumblingState};
use super::table::Follower;
use super::window::Delta;

#[derive(Debug)]
#[repr(u8)]
pub enum Rule {
    General(Box<Statement>),
    Sliding(Box<Sliding>),
    Tumbling(Box<Tumbling>),
}

#[derive(Debug, Serialize, Deserialize)]
#[repr(u8)]
pub enum RuleState {
    General(StatementState),
    Sliding(SlidingState),
    Tumbling(Box<TumblingState>),
}

#[cold]
fn mismatched() -> ! {
    unreachable!("a rule is given the state that it started")
}

impl RuleState {
    pub fn general(&mut self) -> Option<&mut StatementState> {
        if let RuleState::General(state) = self { Some(state) } else { None }
    }
}

impl Rule {
    pub fn general(&self) -> Option<&Statement> {
        if let Rule::General(statement) = self { Some(statement) } else { None }
    }

    pub fn is_timed(&self) -> bool {
        match self {
            Rule::General(statement) => statement.is_timed(),
            Rule::Sliding(sliding) => sliding.time.is_some(),
            Rule::Tumbling(tumbling) => tumbling.batch.is_timed(),
        }
    }

    pub fn is_stateful(&self) -> bool {
        !matches!(self, Rule::General(statement) if !statement.is_stateful())
    }

    pub fn start(&self, world: &World) -> RuleState {
        match self {
            Rule::General(statement) => RuleState::General(statement.start(world)),
            Rule::Sliding(sliding) => RuleState::Sliding(sliding.start()),
            Rule::Tumbling(tumbling) => RuleState::Tumbling(Box::new(tumbling.start(world.now))),
        }
    }

    #[inline(always)]
    pub fn is_fresh(&self, state: &RuleState) -> bool {
        match (self, state) {
            (Rule::General(statement), RuleState::General(state)) => statement.is_fresh(state),
            (Rule::Sliding(_), RuleState::Sliding(state)) => state.is_fresh(),
            (Rule::Tumbling(tumbling), RuleState::Tumbling(state)) => tumbling.is_fresh(state),
            _ => mismatched(),
        }
    }

    #[inline(always)]
    pub fn due(&self, state: &RuleState) -> i64 {
        match (self, state) {
            (Rule::General(statement), RuleState::General(state)) => statement.due(state),
            (Rule::Sliding(sliding), RuleState::Sliding(state)) => sliding.due(state),
            (Rule::Tumbling(_), RuleState::Tumbling(state)) => state.due(),
            _ => mismatched(),
        }
    }

    pub fn shift(&self, state: &mut RuleState, by: i64) {
        let (Rule::General(statement), RuleState::General(state)) = (self, state) else {
            unreachable!("an upgradable program has no summaries")
        };
        for (source, state) in statement.sources.iter().zip(&mut state.sources) {
            source.window.iter().for_each(|window| window.shift(&mut state.window, by));
            source.pattern.iter().zip(&mut state.pattern).for_each(|(pattern, it)| pattern.shift(it, by));
            state.recognizer.iter_mut().for_each(|it| it.shift(by));
        }
        state.select.rate.iter_mut().for_each(|rate| rate.shift(by));
    }

    pub fn realign(&self, state: &mut RuleState, step: i64, now: i64) {
        if let (Rule::General(statement), RuleState::General(state)) = (self, state) {
            for (source, state) in statement.sources.iter().zip(&mut state.sources) {
                source.window.iter().for_each(|window| window.realign(&mut state.window, step, now));
            }
        }
    }

    /// Takes an event that passed the filters of these ports.
    #[inline(always)]
    pub fn take(
        &self,
        state: &mut RuleState,
        ports: &[Port],
        row: &Row,
        world: &mut World,
        effects: &mut Effects,
    ) {
        match (self, state) {
            (Rule::General(statement), RuleState::General(state)) => {
                statement.take(state, ports, row, world, effects)
            }
            (Rule::Sliding(sliding), RuleState::Sliding(state)) => sliding.take(state, row, world, effects),
            (Rule::Tumbling(tumbling), RuleState::Tumbling(state)) => {
                tumbling.take(state, row, world, effects)
            }
            _ => mismatched(),
        }
    }

    /// Takes a named window's change.
    pub fn follow(
        &self,
        state: &mut RuleState,
        followers: &[Follower],
        change: &Delta,
        world: &mut World,
        effects: &mut Effects,
    ) {
        let (Rule::General(statement), RuleState::General(state)) = (self, state) else { mismatched() };
        statement.run(state, world, effects, |run| run.follow(followers, change));
    }

    /// Fires all that is due.
    pub fn expire(&self, state: &mut RuleState, world: &mut World, effects: &mut Effects) {
        match (self, state) {
            (Rule::General(statement), RuleState::General(state)) => {
                statement.run(state, world, effects, |run| run.expire())
            }
            (Rule::Sliding(sliding), RuleState::Sliding(state)) => sliding.expire(state, world, effects),
            (Rule::Tumbling(tumbling), RuleState::Tumbling(state)) => tumbling.expire(state, world, effects),
            _ => mismatched(),
        }
    }
}
