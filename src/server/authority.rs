//! Pitstop's own CA and serving certificate, and when each is renewed.
//!
//! A new CA first joins the bundle, and signs only once the API server trusts it. The old one stays until it expires.

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;
use x509_parser::pem::Pem;

const CA_LIFE: SignedDuration = SignedDuration::from_hours(24 * 3650);
const SERVING_LIFE: SignedDuration = SignedDuration::from_hours(24 * 365);
/// The API server's clock may be behind ours.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

/// All in PEM.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Credentials {
    /// The CAs to trust. The first goes with `ca_key`.
    pub bundle: String,
    pub ca_key: String,
    pub certificate: String,
    pub key: String,
}

pub(super) struct Facts {
    subject: String,
    issuer: String,
    /// Two thirds through its life.
    renew_at: Timestamp,
    pub expires: Timestamp,
}

/// Of the first certificate.
pub(super) fn facts(pem: &[u8]) -> anyhow::Result<Facts> {
    let block = Pem::iter_from_buffer(pem).next().context("there is no certificate")??;
    let certificate = block.parse_x509()?;
    let validity = certificate.validity();
    let (from, until) = (validity.not_before.timestamp(), validity.not_after.timestamp());
    Ok(Facts {
        subject: certificate.subject().to_string(),
        issuer: certificate.issuer().to_string(),
        renew_at: Timestamp::from_second(until - (until - from) / 3).unwrap_or(Timestamp::MAX),
        expires: Timestamp::from_second(until).unwrap_or(Timestamp::MAX),
    })
}

impl Credentials {
    pub fn issue(names: &[String], now: Timestamp) -> anyhow::Result<Self> {
        Self::default().with_new_ca(now)?.with_new_certificate(names, now)
    }

    /// The next state, if one is due. `is_trusted` says that the API server has had the bundle for a while.
    pub fn renewed(
        &self,
        names: &[String],
        is_trusted: bool,
        now: Timestamp,
    ) -> anyhow::Result<Option<Self>> {
        let (ca, serving) = (facts(self.bundle.as_bytes())?, facts(self.certificate.as_bytes())?);
        let works = serving.expires > now
            && self.unexpired_cas(now).any(|(_, it)| it.subject == serving.issuer);
        let is_due = serving.issuer != ca.subject || serving.renew_at <= now;
        if ca.renew_at <= now {
            self.clone().with_new_ca(now).map(Some)
        } else if is_due && (is_trusted || !works) {
            self.clone().with_new_certificate(names, now).map(Some)
        } else {
            Ok(None)
        }
    }

    /// When to ask `renewed` again. It is past while a new CA waits to be trusted.
    pub fn due_at(&self) -> anyhow::Result<Timestamp> {
        let (ca, serving) = (facts(self.bundle.as_bytes())?, facts(self.certificate.as_bytes())?);
        Ok(if serving.issuer == ca.subject {
            ca.renew_at.min(serving.renew_at)
        } else {
            Timestamp::UNIX_EPOCH
        })
    }

    fn unexpired_cas(&self, now: Timestamp) -> impl Iterator<Item = (&str, Facts)> {
        let blocks = self.bundle.split_inclusive("-----END CERTIFICATE-----");
        blocks.filter_map(move |pem| {
            Some((pem.trim(), facts(pem.trim().as_bytes()).ok().filter(|it| it.expires > now)?))
        })
    }

    fn with_new_ca(self, now: Timestamp) -> anyhow::Result<Self> {
        // The name tells which CA has signed the serving certificate.
        let mut params =
            params(&format!("Pitstop CA {}", now.as_millisecond()), &[], CA_LIFE, now)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let earlier: String = self.unexpired_cas(now).map(|(pem, _)| format!("{pem}\n")).collect();
        Ok(Self {
            bundle: params.self_signed(&key)?.pem() + &earlier,
            ca_key: key.serialize_pem(),
            ..self
        })
    }

    fn with_new_certificate(self, names: &[String], now: Timestamp) -> anyhow::Result<Self> {
        let issuer = Issuer::from_ca_cert_pem(&self.bundle, KeyPair::from_pem(&self.ca_key)?)?;
        let mut params = params("Pitstop", names, SERVING_LIFE, now)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key.serialize_pem(),
            ..self
        })
    }
}

fn params(
    common_name: &str,
    names: &[String],
    life: SignedDuration,
    now: Timestamp,
) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::from_unix_timestamp((now - BACKDATING).as_second())?;
    params.not_after = OffsetDateTime::from_unix_timestamp((now + life).as_second())?;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    fn verifies(bundle: &str, certificate: &str, now: Timestamp) -> bool {
        let mut roots = RootCertStore::empty();
        // Unlike the API server, this verifier would not mind an expired root.
        let held = Credentials { bundle: bundle.into(), ..Credentials::default() };
        roots.add_parsable_certificates(
            held.unexpired_cas(now)
                .flat_map(|(pem, _)| CertificateDer::from_pem_slice(pem.as_bytes())),
        );
        let (certificate, name) = (
            CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap(),
            "a.b".try_into().unwrap(),
        );
        let now = UnixTime::since_unix_epoch(now.as_duration().unsigned_abs());
        WebPkiServerVerifier::builder_with_provider(
            roots.into(),
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .build()
        .is_ok_and(|it| it.verify_server_cert(&certificate, &[], &name, &[], now).is_ok())
    }

    #[test]
    fn for_thirty_years_each_state_is_trusted_by_the_one_before_and_the_one_after() {
        let (names, mut now) = (["a.b".into()], Timestamp::UNIX_EPOCH + CA_LIFE * 5);
        let mut current = Credentials::issue(&names, now).unwrap();
        for _ in 0..48 {
            let due = current.due_at().unwrap();
            if due > now {
                assert_eq!(current.renewed(&names, true, due - BACKDATING).unwrap(), None);
                now = due;
            } else {
                assert_eq!(
                    current.renewed(&names, false, now).unwrap(),
                    None,
                    "it signs before it is trusted"
                );
            }
            let next = current.renewed(&names, true, now).unwrap().unwrap();
            assert!(
                verifies(&current.bundle, &next.certificate, now)
                    && verifies(&next.bundle, &current.certificate, now)
            );
            assert!(next.bundle.matches("BEGIN").count() <= 2);
            current = next;
        }
        assert!(now > Timestamp::UNIX_EPOCH + CA_LIFE * 7 + CA_LIFE / 2);
    }

    #[test]
    fn what_has_expired_already_is_replaced_without_waiting() {
        let (names, then) = (["a.b".into()], Timestamp::UNIX_EPOCH + CA_LIFE);
        let (mut current, now) = (Credentials::issue(&names, then).unwrap(), then + CA_LIFE * 2);
        while let Some(next) = current.renewed(&names, false, now).unwrap() {
            current = next;
        }
        assert!(verifies(&current.bundle, &current.certificate, now));
    }
}
