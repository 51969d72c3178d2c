//! Surveys the catalog. While no row of it changes, a survey costs one cheap query, or none.

use std::sync::Arc;

use sillage_proto::{Result, name::TableName};
use sillage_source::{Description, Survey, reopen};

use super::{
    catalog::tables::{Table, Tables},
    describe::{Look, Memory},
    publication::{self, Publication, Publications},
    session::{Session, Site},
    stored::State,
};

/// Changes with any row of the catalog that a description rests on.
macro_rules! digest {
    ($more:literal) => {
        concat!(
            "SELECT concat(count(*), ':', sum(xmin::text::int8)) FROM (
                SELECT xmin FROM pg_class WHERE relpersistence <> 't' AND oid >= 16384
                UNION ALL SELECT a.xmin FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
                    WHERE attnum > 0 AND c.oid >= 16384 AND relkind NOT IN ('i', 'I', 't', 'S') AND relpersistence <> 't'
                UNION ALL SELECT xmin FROM pg_type WHERE oid >= 16384 AND typtype IN ('d', 'e', 'r')
                UNION ALL SELECT xmin FROM pg_index WHERE indisreplident
                UNION ALL SELECT xmin FROM pg_enum
                UNION ALL SELECT xmin FROM pg_inherits
                UNION ALL SELECT xmin FROM pg_namespace
                UNION ALL SELECT xmin FROM pg_publication
                UNION ALL SELECT xmin FROM pg_publication_rel",
            $more,
            ") own"
        )
    };
}

pub struct Surveyor {
    pub session: Session,
    memory: Memory,
    last: Option<Last>,
}

/// The last descriptions, and what they rest on.
struct Last {
    snapshot: String,
    digest: String,
    followed: Vec<u64>,
    tables: Arc<Vec<Description>>,
    unselected: Vec<TableName>,
    lost: Option<String>,
}

/// Why the publications that the stream names can no longer be trusted, if they cannot.
fn loss(site: &Site, state: &State, now: &Publications) -> Option<String> {
    let is_ours = site.settings.publication.is_empty();
    let is_intact = |own: &Option<Publication>, oid: u32, may_have_updates: bool| {
        let is_as_made = |own: &Publication| {
            own.has_inserts && own.is_via_root && (may_have_updates || !own.has_updates)
        };
        oid == 0 || own.as_ref().is_some_and(|own| own.oid == oid && (!is_ours || is_as_made(own)))
    };
    let [changes, inserts] = publication::names(site);
    let broken = [
        (changes, is_intact(&now.changes, state.changes, true)),
        (inserts, is_intact(&now.inserts, state.inserts, false)),
    ];
    let (name, _) = broken.into_iter().find(|(_, is_intact)| !is_intact)?;
    Some(format!("the publication {name} has been dropped or altered"))
}

impl Surveyor {
    pub fn new(session: Session) -> Surveyor {
        Surveyor { session, memory: Memory::default(), last: None }
    }

    async fn digest(&mut self) -> Result<String> {
        let query = match self.session.version >= publication::PUBLISHES_SCHEMAS {
            true => digest!(" UNION ALL SELECT xmin FROM pg_publication_namespace"),
            false => digest!(""),
        };
        self.session.value(query, &[]).await
    }

    /// `followed` is ascending.
    pub async fn survey(
        &mut self,
        site: &Site,
        state: &State,
        followed: Vec<u64>,
    ) -> Result<Survey> {
        if state.inserts == 0 && site.settings.publication.is_empty() {
            let now = Publications::read(&mut self.session, site).await?;
            if now.inserts.is_some_and(|own| own.is_decodable) {
                return Err(reopen());
            }
        }
        let mut watermark = self.session.begin("").await?;
        let last = match self.last.take().filter(|last| last.followed == followed) {
            Some(last)
                if last.snapshot == self.session.snapshot()
                    || last.digest == self.digest().await? =>
            {
                last
            }
            _ => {
                self.session.execute("ROLLBACK").await?;
                publication::mend(&mut self.session, site, Some(&followed), false).await?;
                watermark = self.session.begin("").await?;
                Box::pin(self.describe(site, state, followed, watermark.next_txid)).await?
            }
        };
        self.session.end().await?;
        let Last { tables, unselected, lost, .. } =
            self.last.insert(Last { snapshot: self.session.snapshot().into(), ..last });
        Ok(Survey {
            watermark,
            tables: tables.clone(),
            unselected: unselected.clone(),
            lost: lost.clone(),
        })
    }

    async fn describe(
        &mut self,
        site: &Site,
        state: &State,
        followed: Vec<u64>,
        next_txid: u64,
    ) -> Result<Last> {
        let (digest, session) = (self.digest().await?, &mut self.session);
        let (tables, mut publications) =
            (Tables::read(session).await?, Publications::read(session, site).await?);
        let lost = loss(site, state, &publications);
        publications.inserts.take_if(|_| state.inserts == 0);
        let look = Look { site, version: session.version, tables, publications };
        let is_wanted = |table: &Table| {
            site.selection.selects(&table.name, look.publications.is_ordinary(table, site))
                || followed.binary_search(&table.oid.into()).is_ok()
        };
        let others = look.tables.all.values().filter(|own| own.is_ordinary() && !is_wanted(own));
        let unselected = others
            .map(|own| own.name.clone())
            .filter(|name| !site.selection.excepts(name))
            .collect();
        let tables = look
            .describe(session, &mut self.memory, &look.tables.roots(is_wanted), next_txid)
            .await?;
        Ok(Last {
            snapshot: String::new(),
            digest,
            followed,
            tables: Arc::new(tables),
            unselected,
            lost,
        })
    }
}
