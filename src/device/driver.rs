//! What each driver can do, according to its source code. Nothing else in the library asks which
//! driver it has.

/// The drivers whose behaviour we know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// NVIDIA ConnectX-4 and later.
    Mlx5,
    /// The kernel's Soft-RoCE.
    Rxe,
    /// Our own software device.
    Soft,
    /// Any other, of which nothing is assumed.
    Other,
}

/// One row of the table of drivers.
#[derive(Clone, Copy, Debug)]
pub struct DriverTraits {
    /// For an operator.
    pub name: &'static str,
    /// It is behind libibverbs: it locks memory, and has a GID table.
    pub uses_verbs: bool,
    /// Making or changing an object can wait for firmware or for a neighbour.
    pub control_verbs_block: bool,
    /// A queue pair works again after RESET. irdma's cannot leave that state.
    pub reuses_qps: bool,
    /// Clearing a queue pair's access flags stops remote writes. bnxt_re and irdma ignore it.
    pub honours_access_flags: bool,
    /// A queue pair keeps the route to its first peer, even through RESET.
    pub caches_route: bool,
    /// Arming a completion queue is a system call.
    pub arms_in_kernel: bool,
    /// It takes the inline payloads that we ask for. No device reports its limit.
    pub has_inline_sends: bool,
    /// It raises an asynchronous event when a peer's request fails a queue pair.
    pub reports_qp_faults: bool,
    /// With a retry count of 7, it waits for a silent peer for ever.
    pub outwaits_silence: bool,
    /// It has the Dynamically Connected transport.
    pub has_dc: bool,
}

impl Driver {
    /// Its row.
    pub fn traits(self) -> DriverTraits {
        let other = DriverTraits {
            name: "other",
            uses_verbs: true,
            control_verbs_block: true,
            reuses_qps: false,
            honours_access_flags: false,
            caches_route: false,
            arms_in_kernel: false,
            has_inline_sends: false,
            reports_qp_faults: true,
            outwaits_silence: false,
            has_dc: false,
        };
        let known = DriverTraits {
            reuses_qps: true,
            honours_access_flags: true,
            has_inline_sends: true,
            ..other
        };
        match self {
            Self::Mlx5 => DriverTraits { name: "mlx5", has_dc: true, ..known },
            Self::Rxe => DriverTraits {
                name: "rxe",
                caches_route: true,
                arms_in_kernel: true,
                reports_qp_faults: false,
                outwaits_silence: true,
                ..known
            },
            Self::Soft => DriverTraits {
                name: "soft",
                has_dc: true,
                uses_verbs: false,
                control_verbs_block: false,
                reports_qp_faults: false,
                outwaits_silence: true,
                ..known
            },
            Self::Other => other,
        }
    }
}

impl DriverTraits {
    /// As the `cautious_verbs` setting has it.
    #[must_use]
    pub fn cautious(self) -> Self {
        Self { reuses_qps: false, honours_access_flags: false, ..self }
    }
}
