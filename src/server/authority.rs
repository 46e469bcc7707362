//! Makes a CA and a serving certificate.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

const VALIDITY: Duration = Duration::days(3650);
/// The API server's clock may be behind ours.
const BACKDATING: Duration = Duration::hours(1);

/// All in PEM.
pub(super) struct Issued {
    pub ca_certificate: String,
    pub ca_key: String,
    pub certificate: String,
    pub key: String,
}

pub(super) fn issue(names: Vec<String>) -> Result<Issued, rcgen::Error> {
    let mut authority = params("Pitstop CA", Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut server = params("Pitstop", names)?;
    server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Issued {
        certificate: server.signed_by(&key, &authority)?.pem(),
        key: key.serialize_pem(),
        ca_certificate: authority.pem(),
        ca_key: authority.key().serialize_pem(),
    })
}

fn params(common_name: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - BACKDATING;
    params.not_after = params.not_before + VALIDITY;
    Ok(params)
}
