//! Which version a storm's processes run, and the way from one version to the other.

use self::Mix::*;
use crate::{
    rig::fleet::{Fleet, Process, Version},
    roles::Role,
};

const ROLES: [(Role, usize); 3] = [(Role::Consumer, 4), (Role::Producer, 2), (Role::ResumeLoop, 2)];

#[derive(Clone, Copy, Debug)]
pub enum Mix {
    AllCurrent,
    HalfAndHalf,
    AllReleased,
}

impl Mix {
    /// How many of a role's processes run the first release.
    fn released(self, processes: usize) -> usize {
        match self {
            AllCurrent => 0,
            HalfAndHalf => processes / 2,
            AllReleased => processes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Deploy {
    /// Each phase has an equal share of the storm.
    pub phases: &'static [Mix],
    /// The version that runs the last jobs, once the producers have stopped.
    pub finisher: Version,
}

impl Deploy {
    pub const NONE: Self = Self { phases: &[AllCurrent], finisher: Version::Current };
    pub const FORWARD_AND_BACK: Self =
        Self { phases: &[AllReleased, HalfAndHalf, AllCurrent, HalfAndHalf, AllReleased], finisher: Version::Released };
    /// In these two, one version must finish a backlog that only the other has touched.
    pub const ALL_FORWARD: Self = Self { phases: &[AllReleased], finisher: Version::Current };
    pub const ALL_BACK: Self = Self { phases: &[AllCurrent], finisher: Version::Released };

    pub fn has_first_release(self) -> bool {
        self.finisher == Version::Released || self.phases.iter().any(|mix| !matches!(mix, AllCurrent))
    }

    /// A fleet that this release starts is at format 2, which shuts the first release out.
    pub fn found(self, fleet: &Fleet) {
        if self.has_first_release() {
            let founder = fleet.start_on(Version::Released, Role::ResumeLoop);
            founder.wait_until_up();
            founder.stop();
        }
    }

    pub fn start(self, fleet: &Fleet) -> Vec<Process<'_>> {
        let start = |(role, count)| {
            let released = self.phases[0].released(count);
            (0..count)
                .map(move |nth| fleet.start_on(if nth < released { Version::Released } else { Version::Current }, role))
        };
        ROLES.into_iter().flat_map(start).collect()
    }
}

/// Replaces one process after another, until the fleet has this mix.
pub fn roll<'a>(fleet: &'a Fleet, processes: &mut Vec<Process<'a>>, mix: Mix) {
    for (role, count) in ROLES {
        let released = processes.iter().filter(|it| it.role == role && it.version == Version::Released).count();
        let wanted = mix.released(count);
        let (from, to) = if released > wanted {
            (Version::Released, Version::Current)
        } else {
            (Version::Current, Version::Released)
        };
        for _ in 0..released.abs_diff(wanted) {
            let leaving = processes.iter().position(|it| it.role == role && it.version == from).unwrap();
            processes.push(fleet.start_on(to, role));
            processes.remove(leaving).stop();
        }
    }
}
