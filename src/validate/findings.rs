use crate::api::Violation;

#[derive(Debug, Default)]
pub struct Findings {
    pub violations: Vec<Violation>,
    pub warnings: Vec<String>,
}

impl Findings {
    pub fn add(&mut self, more: Self) {
        self.violations.extend(more.violations);
        self.warnings.extend(more.warnings);
    }
}
