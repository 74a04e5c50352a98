//! What the mock is, and how it answers a command. A test may set any of it to anything.

use crate::host::{DIRT, pattern};
use crate::server::SUBSYSTEM;
use ripstop_spec::fabrics::{FabricsType, PropertyCommand};
use ripstop_spec::features::notices;
use ripstop_spec::identify::{self, Cns, DescriptorType};
use ripstop_spec::log::{AnaGroup, AnaHeader, AnaState, DiscoveryEntry, DiscoveryHeader};
use ripstop_spec::log::{GetLogPage, LogId};
use ripstop_spec::properties::{Capabilities, ControllerStatus, Property};
use ripstop_spec::{AdminOpcode, Command, IoOpcode, Status, Text, VERSION_2_0};
use std::collections::BTreeMap;
use zerocopy::IntoBytes;

pub const UUID: [u8; 16] = *b"a mock namespace";
pub const BLOCKS: usize = 512;

pub struct Model {
    /// CPDA.
    pub alignment_z: u8,
    /// MAXH2CDATA.
    pub max_data_pdu: usize,
    /// The most that one R2T asks for.
    pub max_r2t: usize,
    /// The result of Connect.
    pub controller_id: u64,
    pub capabilities: Capabilities,
    pub status: ControllerStatus,
    pub controller: identify::Controller,
    pub limits: identify::NvmController,
    /// The result of Set Features.
    pub queues_z: u64,
    /// Namespace 1, which is the only one.
    pub namespace: identify::Namespace,
    pub descriptors: Vec<u8>,
    pub ana: BTreeMap<u32, AnaState>,
    pub discovery: DiscoveryHeader,
    pub entries: Vec<DiscoveryEntry>,
    /// In blocks of 512 bytes. At first no byte of it is [`DIRT`].
    pub disk: Vec<u8>,
}

impl Default for Model {
    fn default() -> Self {
        let mut controller = identify::Controller::default();
        controller.version.set(VERSION_2_0);
        controller.subsystem_nqn = Text::terminated(SUBSYSTEM);
        controller.max_transfer_shift = 5;
        controller.notices.set(notices::NAMESPACE | notices::ANA);
        controller.keep_alive_granularity.set(1);
        controller.command_capsule_size.set((64 + 4096) / 16);
        let mut namespace = identify::Namespace::default();
        namespace.size.set(BLOCKS as u64);
        namespace.formats[0].block_shift = 9;
        Self {
            alignment_z: 0,
            max_data_pdu: 8192,
            max_r2t: usize::MAX,
            controller_id: 1,
            capabilities: Capabilities::new().with_max_queue_size_z(127).with_nvm_command_set(true),
            status: ControllerStatus::new().with_ready(true),
            controller,
            limits: Default::default(),
            queues_z: 3 * 0x1_0001,
            namespace,
            descriptors: [&[DescriptorType::UUID.0, 16, 0, 0], &UUID[..]].concat(),
            ana: BTreeMap::new(),
            discovery: Default::default(),
            entries: Vec::new(),
            disk: pattern(0, BLOCKS * 512).iter().map(|byte| byte % DIRT).collect(),
        }
    }
}

/// The result, and the start of the data for the host. The rest of that is zeroes.
type Answer = Result<(u64, Vec<u8>), Status>;

impl Model {
    /// Makes it report ANA, with its namespace in the second of two groups.
    pub fn set_ana(&mut self, state: AnaState) {
        self.controller.multipath = 1 << 3;
        self.controller.max_ana_groups.set(8);
        self.namespace.ana_group.set(5);
        self.ana = [(2, AnaState::OPTIMIZED), (5, state)].into();
    }

    pub fn set_entries(&mut self, entries: impl IntoIterator<Item = DiscoveryEntry>) {
        self.entries = Vec::from_iter(entries);
        self.discovery.entry_count.set(self.entries.len() as u64);
        self.discovery.generation += 1;
    }

    pub fn fabrics(&self, command: &Command) -> Answer {
        let property: PropertyCommand = zerocopy::transmute!(*command);
        let result = match (command.fabrics_type(), Property(property.offset.get())) {
            (Some(FabricsType::CONNECT), _) => self.controller_id,
            (Some(FabricsType::PROPERTY_GET), Property::CAPABILITIES) => self.capabilities.into(),
            (Some(FabricsType::PROPERTY_GET), Property::STATUS) => self.status.into_bits().into(),
            _ => 0,
        };
        Ok((result, Vec::new()))
    }

    pub fn admin(&self, command: &Command) -> Answer {
        let data = match (AdminOpcode(command.opcode), Cns(command.dword10.to_bytes()[0])) {
            (AdminOpcode::KEEP_ALIVE, _) => &[],
            (AdminOpcode::SET_FEATURES, _) => return Ok((self.queues_z, Vec::new())),
            (AdminOpcode::GET_LOG_PAGE, _) => return self.log(zerocopy::transmute!(*command)),
            (AdminOpcode::IDENTIFY, Cns::CONTROLLER) => self.controller.as_bytes(),
            (AdminOpcode::IDENTIFY, Cns::COMMAND_SET_CONTROLLER) => self.limits.as_bytes(),
            (AdminOpcode::IDENTIFY, Cns::ACTIVE_NAMESPACES) => &[1],
            (AdminOpcode::IDENTIFY, _) if command.namespace != 1 => {
                return Err(Status::INVALID_NAMESPACE);
            }
            (AdminOpcode::IDENTIFY, Cns::NAMESPACE) => self.namespace.as_bytes(),
            (AdminOpcode::IDENTIFY, Cns::NAMESPACE_DESCRIPTORS) => &self.descriptors,
            _ => return Err(Status::INVALID_OPCODE),
        };
        Ok((0, data.to_vec()))
    }

    pub fn io(&mut self, command: &Command, data: &[u8]) -> Answer {
        let opcode = IoOpcode(command.opcode);
        if matches!(opcode, IoOpcode::FLUSH | IoOpcode::DATASET_MANAGEMENT) {
            return Ok((0, Vec::new()));
        }
        if opcode == IoOpcode::READ || opcode == IoOpcode::WRITE {
            match self.ana.get(&self.namespace.ana_group.get()).copied() {
                Some(AnaState::INACCESSIBLE) => return Err(Status::ANA_INACCESSIBLE),
                Some(AnaState::CHANGE) => return Err(Status::ANA_TRANSITION),
                _ => {}
            }
        }
        let start = usize::try_from(command.start_lba() * 512).unwrap();
        let blocks = self.disk.get_mut(start..start + command.block_count() as usize * 512);
        let blocks = blocks.ok_or(Status::LBA_OUT_OF_RANGE)?;
        match opcode {
            IoOpcode::READ => return Ok((0, blocks.to_vec())),
            IoOpcode::WRITE if data.len() == blocks.len() => blocks.copy_from_slice(data),
            IoOpcode::WRITE_ZEROES => blocks.fill(0),
            _ => return Err(Status::INVALID_OPCODE),
        }
        Ok((0, Vec::new()))
    }

    fn log(&self, command: GetLogPage) -> Answer {
        let page = match command.id {
            LogId::DISCOVERY => [self.discovery.as_bytes(), self.entries.as_bytes()].concat(),
            LogId::ANA => self.ana_page(),
            _ => Vec::new(),
        };
        let offset = command.offset.get().try_into().unwrap();
        Ok((0, page.get(offset..).unwrap_or_default().to_vec()))
    }

    fn ana_page(&self) -> Vec<u8> {
        let mut header = AnaHeader::default();
        header.group_count.set(self.ana.len().try_into().unwrap());
        let mut page = header.as_bytes().to_vec();
        for (&id, state) in &self.ana {
            let mut group = AnaGroup::default();
            (group.id, group.state) = (id.into(), state.0);
            page.extend(group.as_bytes());
        }
        page
    }
}
